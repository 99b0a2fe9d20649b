"""The Hounsfield values by which External tells the patient from air, foam and shells."""

SKIN_HU = -400
"""A little over half way from air to tissue, and above what a perforated mask averages to."""
DENSE_HU = -250
ROOM_AIR_HU = -850
SOFT_TISSUE_HU = -170, 100
LUNG_HU = -940
USUAL_LUNG_HU = -900
"""A lung's median is above this even on a deep breath; a couch's foam is mostly below."""
OPEN_AIR_HU = -960
