"""The steps of sweeps and canary passes, and the checks that a render sets off."""
