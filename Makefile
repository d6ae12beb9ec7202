# "make install" and "make installcheck" are plain PGXS.  The goals in
# SCRIPT_GOALS bring their own servers; CONTRIBUTING.md describes them.

here := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))

SCRIPT_GOALS = bench demo dist format lint test test-asan test-cassert \
	test-chaos test-core test-follow test-packages test-regression

ifneq ($(filter $(SCRIPT_GOALS),$(MAKECMDGOALS)),)

# These have to work before there is a pg_config, so PGXS stays out.
.PHONY: $(SCRIPT_GOALS)
.NOTPARALLEL:
$(SCRIPT_GOALS):
	@$(here)/scripts/$@.sh

else

find_files = $(patsubst $(here)/%,%,$(sort $(wildcard $(addprefix $(here)/,$(1)))))

ifneq ($(here),.)
VPATH = $(here)
endif

EXTENSION = pg_syncpool
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(here)/$(EXTENSION).control)
DATA := $(call find_files,$(EXTENSION)--*.sql)

MODULE_big = pg_syncpool
CLI_OBJS := $(patsubst %.c,%.o,$(call find_files,src/cli/*.c))
OBJS := $(filter-out $(CLI_OBJS),$(patsubst %.c,%.o,$(call find_files,src/*.c src/*/*.c)))

# src/common is compiled twice.  The text of its queries is the same for both sides.
CLI_OBJS += $(patsubst %.c,%_fe.o,$(call find_files,src/common/*.c))
OBJS += queries.o
QUERIES := $(wildcard $(addprefix $(here)/src/common/queries/,. */. *.sql */*.sql))

# PGXS cannot build a PROGRAM beside a library, but installs this among the programs.
SCRIPTS_built := $(if $(CLI_OBJS),pg_syncpool)

DEFINES = -DSYNCPOOL_VERSION=\"$(EXTVERSION)\"
ifeq ($(STOP_POINTS),1)
DEFINES += -DSYNCPOOL_STOP_POINTS
endif

PG_CPPFLAGS = -I$(here)/include $(DEFINES)
PG_CFLAGS = -MMD -MP
SHLIB_LINK = $(libpq)

# The library has to be preloaded, so pg_regress starts a server of its own.
REGRESS := $(basename $(notdir $(call find_files,sql/*.sql)))
REGRESS_OPTS = --temp-instance=tmp_regress --temp-config=$(here)/regress.conf \
	--encoding=UTF8 --no-locale
TAP_TESTS := 1
PROVE_TESTS = t/*/*.pl

EXTRA_CLEAN = $(CLI_OBJS) $(OBJS:.o=.d) $(CLI_OBJS:.o=.d) .defines queries.c tmp_regress

# No query calls into this library per row, so JIT has nothing to inline.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# libpq's headers go last: they may be those of another major version.
override CPPFLAGS += -I$(includedir)

PG_PROVE_FLAGS += -I t/lib

ifeq ($(PORTNAME),linux)
SHLIB_LINK += -Wl,--version-script=$(here)/exports.map
$(shlib): $(here)/exports.map
endif

%_fe.o: %.c
	$(CC) $(CFLAGS) -DFRONTEND $(CPPFLAGS) -c -o $@ $<

queries.c: $(here)/scripts/embed-queries.sh $(QUERIES)
	sh $< $(here)/src/common/queries >$@

# libpgcommon is in either directory, depending on the packager.
pg_syncpool: $(CLI_OBJS) queries.o
	$(CC) $(CFLAGS) $^ -L$(pkglibdir) $(LDFLAGS) $(LDFLAGS_EX) -lpgfeutils -lpgcommon -lpgport \
		$(libpq) -lm -o $@

# Rebuild when the version or STOP_POINTS changes.  This is also where a build
# outside the source tree gets its directories.
$(OBJS) $(CLI_OBJS): .defines
.defines: FORCE
	@$(MKDIR_P) $(sort $(dir $(OBJS) $(CLI_OBJS)))
	@echo '$(DEFINES)' | cmp -s - $@ || echo '$(DEFINES)' >$@

.PHONY: FORCE
FORCE:

-include $(wildcard $(OBJS:.o=.d) $(CLI_OBJS:.o=.d))

endif
