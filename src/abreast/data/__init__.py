"""Files: reading what users have, and the prepared stores that training maps."""
