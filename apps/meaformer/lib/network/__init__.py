"""The MeaFormer network, its presets and its stored form."""
