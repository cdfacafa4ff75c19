/* Functions of one number, with SciPy's or NumPy's values at poles and infinities. */
#pragma once

/* From this argument on, gammaln and digamma take their asymptotic series. */
enum { GAMMA_FAR = 8 };

double hg_expit(double x);
double hg_log_expit(double x);
double hg_logit(double x);
double hg_sech2(double x);
double hg_ndtr(double x);
double hg_gammaln(double x);
double hg_psi(double x);
double hg_xlogy(double x, double y);
double hg_xlog1py(double x, double y);
/* These two overwrite `parts`, a real and an imaginary part, with the result. */
void hg_complex_exp(double *parts);
void hg_complex_sign(double *parts);
