"""Finding out by experiment whose fault a failure is, and since which commit.

session.py      the whole of it: which causes, in which order, and for how long
sampling.py     which tests of a cause are tried, and what they say about the others
origins.py      the experiments that show one failure's origin, with hunks.py for those without a patch
onsets.py       the experiments that show its commit, among those that changes.py finds between two runs
experiments.py  what an experiment is, and what comes of it
lab.py          turns an experiment into a job, with the settings that replanning.py recovers
"""
