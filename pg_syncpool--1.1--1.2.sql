\echo Use "ALTER EXTENSION pg_syncpool UPDATE TO '1.2'" to load this file. \quit
