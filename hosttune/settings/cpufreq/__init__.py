"""The kind `frequency`: what a lane asks of cpufreq."""
