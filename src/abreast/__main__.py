"""`python -m abreast`, the same as the `abreast` command."""

from abreast.cli import main

if __name__ == "__main__":
    main()
