.PHONY: papers

# The tables of docs/papers.md, simulator.md and rtl.md, from hardware/sim/studies/results.
papers:
	python3 hardware/sim/studies/pages.py
