"""Each distribution's log density in named statistics, and the families that their sums name."""
