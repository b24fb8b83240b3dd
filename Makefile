# Each target installs what it lacks. docs/building.md lists the variables.
export BUILD ?= build
MAKEFLAGS += --no-print-directory

.PHONY: all test demo clean
.NOTPARALLEL:

all:
	@scripts/build.sh

test:
	@scripts/build.sh test

demo: all
	@. "$(BUILD)/env.sh" && examples/fashion_mnist/train.sh

# Keeps the installed packages.
clean:
	$(MAKE) -C "$(BUILD)" clean
