"""Click editing (AIACE): from a contour and clicks to a better contour."""
