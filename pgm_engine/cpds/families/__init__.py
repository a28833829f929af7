"""One file or package for each family. They are found by listing this folder."""
