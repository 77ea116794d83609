"""The options of the commands, each written once for the command line and for Python."""
