"""Metal through PyObjC. It has not run on hardware."""
