"""Ids and numbers as people and spreadsheets write them, in SQL."""

import duckdb

_MACROS = r"""
    -- Null for a database's or pandas' word for a missing value. NA may be a country or an id.
    CREATE MACRO or_null(cell) AS
        if(cell IN ('', '\N', 'NULL', 'null', 'NaN', 'nan', '<NA>'), NULL, cell);

    -- pandas saves 31 as 31.0 once its column has had a gap.
    CREATE MACRO present(cell) AS if(suffix(cell, '.0') OR suffix(cell, ',0'),
        regexp_replace(cell, '^(-?\d+)[.,]0$', '\1'), or_null(cell));

    -- A DECIMAL column saves the id 31 as 31.00. But 1.000 may be a thousand, and a float from
    -- 9e15 up has lost its last digit, so it keeps the .0 by which is_rounded_id knows it.
    CREATE MACRO id_text(cell) AS CASE
        WHEN NOT (suffix(cell, '0') AND contains(cell, '.0') OR suffix(cell, ',0'))
            THEN or_null(cell)
        WHEN regexp_full_match(cell, '-?\d\d?\d?\.000|-?9\d{15}\.0') THEN cell
        ELSE regexp_replace(cell, '^(-?\d+)(\.0+|,0)$', '\1') END;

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
    CREATE MACRO is_rounded_time(cell) AS contains(cell, '+')
        AND regexp_full_match(cell, '\d([.,]\d{1,5})?[eE]\+(0?[89]|[1-9]\d)');

    -- A float keeps 15 or 16 digits, which is enough for a time but not for an id. R writes a
    -- round id as 1e+08 with no loss, so a small e counts only after many digits.
    CREATE MACRO is_rounded_id(cell) AS
        (contains(cell, '+') OR contains(cell, '.') OR contains(cell, ','))
        AND regexp_full_match(cell, '-?(\d([.,]\d{1,5})?E\+(0?[89]|[1-9]\d)'
            || '|\d[.,]\d{4,5}e\+(0[6-9]|1\d)|\d[.,]\d+[eE]\+?(1[5-9]|[2-9]\d)|9\d{15}\.0)')
"""


def define_cells(db: duckdb.DuckDBPyConnection) -> None:
    db.execute(_MACROS)
