# Write a small simulated panel, and what R's fixest makes of it.
# Run `Rscript tests/files/fixest/make.R` from the root of the repository.
library(fixest)
set.seed(1)
n <- 16
years <- 2001:2008
panel <- subset(expand.grid(sender = 1:n, receiver = 1:n, layer = years), sender != receiver)
shock <- function(groups) rnorm(nlevels(groups))[groups]
panel$x <- round(rnorm(nrow(panel)) + shock(interaction(panel$sender, panel$receiver)), 3)
panel$w <- round(rlnorm(nrow(panel), 0, 0.7), 3)
# The slope differs by sender, by receiver and by layer, so each way of clustering matters.
slope <- with(panel, 0.3 + 0.1 * (shock(factor(sender)) + shock(factor(receiver)) + shock(factor(layer))))
level <- with(panel, 2 + 0.5 * (shock(interaction(sender, layer)) + shock(interaction(receiver, layer))))
panel$y <- rpois(nrow(panel), exp(level + slope * panel$x))
panel$pair <- with(panel, n * pmin(sender, receiver) + pmax(sender, receiver))
panel$bloc <- with(panel, (sender + 2 * receiver + layer) %% 25)
write.csv(panel, gzfile("tests/files/fixest/panel.csv.gz"), row.names = FALSE)

rows <- list()
for (effects in c("", "sender^receiver", "pair"))
  for (weights in c("", "w"))
    for (groups in c("pair", "sender+receiver", "sender+receiver+layer", "sender+receiver+bloc")) {
      formula <- paste("y ~ x | sender^layer + receiver^layer", if (nzchar(effects)) "+", effects)
      fit <- fepois(
        as.formula(formula), panel, weights = if (nzchar(weights)) panel$w else rep(1, nrow(panel)),
        cluster = as.formula(paste("~", groups)), ssc = ssc(K.adj = FALSE, G.adj = FALSE),
        fixef.tol = 1e-9, glm.tol = 1e-11, notes = FALSE
      )
      rows[[length(rows) + 1]] <- data.frame(
        effects, weights, groups, coef = unname(coef(fit)), bse = unname(se(fit)),
        fixest = as.character(packageVersion("fixest"))
      )
    }
write.csv(do.call(rbind, rows), "tests/files/fixest/results.csv", row.names = FALSE)
