"""What to do about each fault of a field."""

_CORRECTIONS = {
    "bias": (
        "FieldCalibrator() removes a shift that the simulations share. Look for its "
        "cause too, such as a boundary, a mask or a wrong response there."
    ),
    "scales": (
        "FieldCalibrator() rescales each frequency band; read its report_. Until then, "
        "distrust spectra, and sums or differences of pixels, at these scales."
    ),
    "regions": "FieldCalibrator() rescales the spread by a map; read its report_.",
    "mean": (
        "FieldCalibrator() rescales each band of the posterior mean. Check the prior's "
        "spectrum and the noise level that the inference assumes."
    ),
    "dependence": (
        "No rescaling by band or by region mends this. Use an approximation that can "
        "hold such correlations, and until then distrust sums and differences."
    ),
    "data": (
        "The error changes from one data set to another, so no shared correction "
        "removes it. Check that the inference uses all of the data, with the "
        "simulator's response and noise."
    ),
    "shape": (
        "A rescaling keeps the shape. Use a more flexible approximation, or infer a "
        "transformed field, such as its logarithm."
    ),
    "other": (
        "Compare these values between the truths and the draws, with SBCValidator for "
        "instance, and revisit the inference."
    ),
}
_BUGS = {
    "bias": "a boundary condition, a mask or an offset",
    "scales": (
        "a spectrum, a point spread function, a noise level or a normalisation of the "
        "Fourier transform"
    ),
    "regions": "a map of the noise, a mask or a boundary condition",
    "mean": "a prior spectrum, a point spread function or a noise level",
    "dependence": "an order of axes or channels, or a covariance",
    "data": "a response, an order of axes or an order of rows",
    "shape": "a family of prior or likelihood, or a Jacobian",
    "other": "a term of the log density",
}
_ALWAYS = {
    "out_of_bounds": (
        "Infer the field on an unconstrained scale, such as its logarithm. Clipping "
        "would pile the draws up on the bound."
    ),
    "failed_fits": "Look at report.suspect_fits, run those fits again, and test again.",
    "few draws": (
        "So few independent draws can show that the posterior is wrong, but hardly "
        "how. Run longer chains, or pass thin=1 to judge the draws as they stand."
    ),
    "point": "The draws have no spread to rescale. Check that the sampler moves.",
}


def advise(topic: str, exact: bool) -> str:
    """Name a correction, or the bugs to look for if the sampler should be exact."""
    if topic in _ALWAYS:
        return _ALWAYS[topic]
    if exact:
        return (
            f"Look for {_BUGS[topic]} that differs from the simulator's, or for chains "
            "that have not mixed."
        )
    return _CORRECTIONS[topic]
