"""Files on a local disk, in a bucket or on a web server, behind one interface."""
