"""Clean a folder of street photos: python clean.py [SOURCE] [--work DIR] ..."""

import sys

from countrysense.cli import main

if __name__ == "__main__":
    sys.exit(main(["clean", *sys.argv[1:]]))
