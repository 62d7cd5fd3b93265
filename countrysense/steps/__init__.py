"""What the stages keep in a work folder, and when it is made again."""
