"""Ids and numbers as people and spreadsheets write them, in SQL."""

import duckdb

_MACROS = r"""
    -- pandas saves the id 31 as 31.0 once its column has had a gap.
    CREATE MACRO whole(id) AS if(suffix(id, '.0') OR suffix(id, ',0'),
        regexp_replace(id, '^(-?\d+)[.,]0$', '\1'), nullif(id, ''));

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

    -- A spreadsheet shows a long number as 1.26E+09, and saves what it shows.
    CREATE MACRO is_rounded(cell) AS contains(cell, 'E+')
        AND regexp_full_match(cell, '\d([.,]\d{1,5})?E\+(0?[89]|[1-9]\d)')
"""


def define_cells(db: duckdb.DuckDBPyConnection) -> None:
    db.execute(_MACROS)
