"""The MONAI Label server. Import this package before monailabel's app or datastores."""

import sys

import pydicom.uid

# monailabel imports pydicom-seg, which still uses the name that this module had in pydicom 2.
sys.modules.setdefault("pydicom._storage_sopclass_uids", pydicom.uid)
