# Each target installs what it lacks. docs/building.md lists the variables.
export BUILD ?= build
MAKEFLAGS += --no-print-directory

.PHONY: all install package wheel test test-install test-wheel test-cluster test-gpu
.PHONY: test-export test-architectures test-pretrained fuzz bundle demo clean
.NOTPARALLEL:

all:
	@scripts/build.sh

install:
	@scripts/build.sh install

package:
	@scripts/package.sh

wheel:
	@scripts/wheel.sh

test:
	@scripts/build.sh test

# These three install PyTorch, which takes 3 GB.
test-export: all
	@tests/with-pytorch.sh -m pytest -q -n auto tests/python/exporting tests/python/test_torch.py

test-architectures: all
	@tests/with-pytorch.sh tests/architectures/sweep.py

test-pretrained: all
	@tests/with-pytorch.sh tests/pretrained/check.py

# Builds two clones, and needs Debian and root or sudo.
test-install:
	@tests/install/from-clone.sh

# Builds a clone twice, and needs the network.
test-wheel:
	@tests/install/of-wheel.sh

test-cluster:
	@scripts/build.sh test-cluster

fuzz:
	@BUILD="$(BUILD)/fuzz" scripts/build.sh fuzz

test-gpu bundle:
	@scripts/build.sh $@

demo: all
	@. "$(BUILD)/env.sh" && examples/fashion_mnist/train.sh

# Keeps the installed packages.
clean:
	$(MAKE) -C "$(BUILD)" clean
