"""The page of `pgm explore`, and the server behind it. The files of the page are in `static`."""
