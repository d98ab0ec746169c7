"""Registration of two CT visits: a search along the body axis, then affine, then deformable."""

from meaformer.lib.tracking.registration.scans import Registration, RegistrationError, register

__all__ = ["Registration", "RegistrationError", "register"]
