"""The release's number, where any layer can read it."""

VERSION = "0.2.0"
