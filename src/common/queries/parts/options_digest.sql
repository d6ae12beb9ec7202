-- Stands for the array "options" of a foreign object, which may hold a password.
(SELECT 'OPTIONS digest ' || left(encode(sha256(convert_to(
            string_agg(quote_literal(x), ',' ORDER BY x COLLATE "C"), 'UTF8')), 'hex'), 16)
 FROM unnest(options) x)
