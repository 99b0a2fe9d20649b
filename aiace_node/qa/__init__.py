"""Where, how much and by whom automatic contours are corrected."""
