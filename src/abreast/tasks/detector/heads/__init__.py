"""The last layers of YOLO networks: what their outputs mean, and their losses."""
