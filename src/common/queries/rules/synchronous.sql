-- A wildcard among the synchronous standbys matches our subscription and the pool's workers.
\ir ../setup.psql
SELECT format('synchronous_standby_names on the %s is "%s", so a commit there can count as'
              ' replicated once only the %s has it', :'label', names, :'other') AS problem,
       'List the standbys by name there.' AS hint
FROM current_setting('synchronous_standby_names') names
WHERE names ~ '(^|[\s,("])\*($|[\s,)"])';
