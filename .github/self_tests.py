"""Runs both modules' self-tests in desktop Slicer. With `--testing`, Slicer then exits, and fails if one raises."""

import slicer.testing

for module_name in ("MedialMyocardium", "WholeHeartSeg"):
    slicer.testing.runUnitTest([], module_name)
