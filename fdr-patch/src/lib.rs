//! Patches XRay sleds at run time for the fdr flight data recorder.
