"""The candidate of the sample suite and baseline. Its loops give the same bits on any machine."""

import backcheck

exact = backcheck.candidate(
    activations=["relu"], losses=["absolute_error"], sizes=[2, 2, 1], batch=[1, 2]
)(backcheck.reference)
