# Fits the data sets of `crimecheck export examples/decay.py exam`, for `crimecheck import`.
x <- scan("exam/x.csv")
y <- as.matrix(read.csv("exam/y.csv", header = FALSE))
fits <- t(apply(y, 1, function(row) {
  fit <- nls(row ~ amplitude * exp(-rate * x), start = list(amplitude = 1, rate = 1))
  c(coef(summary(fit))[, 1:2], df.residual(fit))
}))
colnames(fits) <- c("amplitude", "rate", "amplitude_se", "rate_se", "df")
write.csv(cbind(replicate = seq_len(nrow(y)), fits), "exam/estimates.csv", row.names = FALSE)
