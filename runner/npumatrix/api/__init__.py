"""The Python API, which the command line and the noxfile call too. Import its names from `npumatrix` itself."""
