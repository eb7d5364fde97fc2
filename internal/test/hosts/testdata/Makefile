test:
	@echo built >product && echo make test has run
