"""The boundary that import-linter cannot check, because a transaction is passed as an argument."""

import re
from pathlib import Path

from howdah import namenode


def test_sql_is_executed_only_in_namespace_package():
    modules = Path(namenode.__file__).parent.rglob("*.py")
    sql_modules = [path for path in modules if re.search(r"\.execute\w*\(", path.read_text())]
    assert {path.parent.name for path in sql_modules} == {"namespace"}
