"""Runs in the tested interpreter (Python 3.9 up), so it imports only the standard library and pytest.

`boot.py` loads this folder as the top-level package `npumatrix_inside`. The processes are:

    guard           ends everything below it when the runner goes away
      server        preloads torch, and forks for each request
        supervisor  watches one task from outside: deadlines, output, leftovers
          task      pytest on one file, a probe of the chip, or a look-up of API names
"""
