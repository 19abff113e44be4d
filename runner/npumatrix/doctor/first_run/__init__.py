"""`doctor --first-run`: checks the host guide's assumptions on a real chip, and writes one file to send back.

`assumptions` lists them, and `checks/` has a function for each. A check runs `experiments` on a `bench`, or bundled
`suites`, and returns a finding. `session` takes the steps in order, `report` judges the findings, and `document`
writes them out.
"""
