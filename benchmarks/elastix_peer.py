"""Run by `benchmarks.registration` in a Python that has itk-elastix. Prints one line of JSON."""

import json
import sys
import time

import itk
import numpy as np

baseline, followup, landmarks = sys.argv[1:]
fixed, moving = (itk.imread(path, itk.F) for path in (baseline, followup))
method = itk.ElastixRegistrationMethod.New(fixed, moving)
start = time.perf_counter()
method.Update()
seconds = time.perf_counter() - start

transform = method.GetCombinationTransform()
points = np.loadtxt(landmarks, delimiter=",", skiprows=1)[:, :3]
moved = [list(transform.TransformPoint(point.tolist())) for point in points]
print(json.dumps({"seconds": seconds, "moved": moved}))
