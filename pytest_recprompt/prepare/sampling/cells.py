"""Ids and numbers as people and spreadsheets write them, in SQL."""

import duckdb

_MACROS = r"""
    -- pandas saves the id 31 as 31.0 once its column has had a gap.
    CREATE MACRO whole(id) AS if(suffix(id, '.0') OR suffix(id, ',0'),
        regexp_replace(id, '^(-?\d+)[.,]0$', '\1'), nullif(id, ''));

    -- An id, or null for a database's or pandas' word for none. NA may be a country.
    CREATE MACRO present(id) AS
        if(id IN ('\N', 'NULL', 'null', 'NaN', 'nan', '<NA>'), NULL, whole(id));

    CREATE MACRO is_blank(cell) AS cell IS NULL OR strlen(cell) < 5 AND lower(cell)
        IN ('', '-', '\n', 'na', 'n/a', '#n/a', 'nan', 'nat', 'none', 'null', '<na>');

    -- Null for 1,234, which is either of two numbers.
    CREATE MACRO to_number(cell) AS CASE
        WHEN regexp_full_match(cell, '[-+]?(\d{1,30}(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?')
            THEN try_cast(cell AS DOUBLE)
        WHEN regexp_full_match(cell, '[1-9]\d?\d?,\d\d\d') THEN NULL
        WHEN regexp_full_match(cell, '[-+]?\d{0,30},\d+([eE][-+]?\d\d?)?')
            THEN try_cast(replace(cell, ',', '.') AS DOUBLE)
        WHEN regexp_full_match(cell, '\d{1,3}((,\d\d\d){2,6}|(\.\d\d\d){2,6})')
            THEN try_cast(regexp_replace(cell, '[.,]', '', 'g') AS DOUBLE)
    END;

    -- The power of 1,000 that makes it seconds since 1970, if that gives a year from 1973 to 2103.
    CREATE MACRO unit(n) AS CASE
        WHEN n BETWEEN 1e8 AND 4.2e9 THEN 1 WHEN n BETWEEN 1e11 AND 4.2e12 THEN 1e3
        WHEN n BETWEEN 1e14 AND 4.2e15 THEN 1e6 WHEN n BETWEEN 1e17 AND 4.2e18 THEN 1e9 END;

    -- A spreadsheet shows a long number as 1.26E+09, and saves what it shows.
    CREATE MACRO is_rounded(cell) AS contains(cell, 'E+')
        AND regexp_full_match(cell, '\d([.,]\d{1,5})?E\+(0?[89]|[1-9]\d)');

    -- It keeps 15 digits of a number, which is enough for a time but not for an id.
    CREATE MACRO is_rounded_id(cell) AS is_rounded(cell)
        OR contains(cell, 'E+') AND regexp_full_match(cell, '\d[.,]\d+E\+(1[5-9]|[2-9]\d)')
"""


def define_cells(db: duckdb.DuckDBPyConnection) -> None:
    db.execute(_MACROS)
