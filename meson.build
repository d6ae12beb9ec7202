# Installs the same files as the Makefile.  "meson test" runs against the
# installed copy, like "make installcheck", so "meson install" comes first.

project(
    'pg_syncpool',
    'c',
    version: run_command(
        'sed', '-n', 's/^default_version = .\\(.*\\).$/\\1/p', files('pg_syncpool.control'),
        check: true,
    ).stdout().strip(),
    license: 'PostgreSQL',
    meson_version: '>= 0.61',
    default_options: ['buildtype=debugoptimized', 'b_lundef=false'],
)

fs = import('fs')
cc = meson.get_compiler('c')
pg_config = find_program(get_option('pg_config'))

pg = {}
foreach name : ['bindir', 'includedir', 'includedir-server', 'libdir', 'pkgincludedir',
                'pkglibdir', 'sharedir']
    pg += {name: run_command(pg_config, '--' + name, check: true).stdout().strip()}
endforeach

# Meson has no wildcards: after adding a file, run "meson setup --reconfigure".
found = {}
foreach kind, patterns : {
    'sources': 'src/*.c src/*/*.c',
    'queries': 'src/common/queries/*.sql src/common/queries/*/*.sql',
    'scripts': 'pg_syncpool--*.sql',
    'regress': 'sql/*.sql',
    'tap': 't/*/*.pl',
}
    found += {
        kind: run_command(
            'sh', '-c', 'cd "$0" && for f in $1; do [ ! -e "$f" ] || echo "$f"; done',
            meson.current_source_dir(), patterns,
            check: true,
        ).stdout().split(),
    }
endforeach

queries = custom_target(
    output: 'queries.c',
    command: ['sh', files('scripts/embed-queries.sh'), meson.current_source_dir() / 'src/common/queries'],
    depend_files: found['queries'],
    capture: true,
)

library_sources = [queries]
program_sources = [queries]
foreach file : found['sources']
    if file.startswith('src/cli/') or file.startswith('src/common/')
        program_sources += file
    endif
    if not file.startswith('src/cli/')
        library_sources += file
    endif
endforeach

# The server's headers assume the semantics that these three flags select.
c_args = cc.get_supported_arguments('-fno-strict-aliasing', '-fwrapv', '-fexcess-precision=standard')
c_args += ['-DSYNCPOOL_VERSION="@0@"'.format(meson.project_version())]
if get_option('stop_points')
    c_args += ['-DSYNCPOOL_STOP_POINTS']
endif

link_args = []
if host_machine.system() == 'linux'
    c_args += ['-D_GNU_SOURCE']
    link_args += ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map']
endif

# libpq's headers go last: they may be those of another major version.
c_args += ['-idirafter', pg['includedir'], '-idirafter', pg['pkgincludedir'] / 'internal']
server_headers = include_directories(pg['includedir-server'], is_system: true)
libpq = cc.find_library('pq', dirs: pg['libdir'])

shared_module(
    'pg_syncpool',
    library_sources,
    name_prefix: '',
    include_directories: [include_directories('include'), server_headers],
    c_args: c_args,
    link_args: link_args,
    link_depends: 'exports.map',
    dependencies: libpq,
    install: true,
    install_dir: pg['pkglibdir'],
    install_rpath: pg['libdir'],
)

# libpgcommon is in either directory, depending on the packager.
program_libraries = []
foreach name : ['pgfeutils', 'pgcommon', 'pgport']
    program_libraries += cc.find_library(name, dirs: [pg['pkglibdir'], pg['libdir']], static: true)
endforeach

executable(
    'pg_syncpool',
    program_sources,
    include_directories: [include_directories('include'), server_headers],
    c_args: c_args + ['-DFRONTEND'],
    dependencies: program_libraries + [libpq, cc.find_library('m', required: false)],
    install: true,
    install_dir: pg['bindir'],
    install_rpath: pg['libdir'],
)

install_data('pg_syncpool.control', found['scripts'], install_dir: pg['sharedir'] / 'extension')

test_tools = pg['pkglibdir'] / 'pgxs/src/test'
pg_regress = find_program(test_tools / 'regress/pg_regress', required: false)
prove = find_program('prove', required: false)

regress_names = []
foreach file : found['regress']
    regress_names += [fs.stem(file)]
endforeach

if pg_regress.found() and regress_names.length() > 0
    test(
        'regress',
        pg_regress,
        args: [
            '--bindir=' + pg['bindir'],
            '--inputdir=' + meson.current_source_dir(),
            '--temp-instance=tmp_regress',
            '--temp-config=' + meson.current_source_dir() / 'regress.conf',
            '--encoding=UTF8',
            '--no-locale',
            '--dbname=contrib_regression',
        ] + regress_names,
        timeout: 600,
    )
endif

if pg_regress.found() and prove.found() and fs.is_dir(test_tools / 'perl')
    foreach file : found['tap']
        directory = meson.current_build_dir() / 'tap' / fs.stem(file)
        env = environment({
            'PG_REGRESS': pg_regress.full_path(),
            'TESTDIR': directory,
            'TESTDATADIR': directory / 'tmp_check',
            'TESTLOGDIR': directory / 'tmp_check/log',
        })
        env.prepend('PATH', pg['bindir'])
        test(
            fs.stem(file),
            find_program('sh'),
            # A failed test leaves its clusters behind, in the way of the next run.
            args: [
                '-c', 'rm -rf "$TESTDIR" && mkdir -p "$TESTDIR" && exec "$@"', 'sh',
                prove.full_path(), '-I', test_tools / 'perl', '-I', 't/lib', file,
            ],
            env: env,
            workdir: meson.current_source_dir(),
            suite: 'tap',
            timeout: 1800,
        )
    endforeach
endif
