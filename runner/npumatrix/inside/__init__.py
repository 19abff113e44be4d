"""The part of npumatrix that runs in the tested interpreter (Python 3.9 up), on the standard library and pytest alone.

`boot.py` loads this folder as the top-level package `npumatrix_inside`. `wire.py` defines what it and the runner say to
each other. The processes are:

    guard             ends everything below it when the runner goes away
      server          takes requests, and hands each to the server that has imported what its file needs
        supervisor    watches one task from outside: deadlines, output, leftover processes
          task        pytest on one file, a probe of the chip, or a look-up of API names
"""
