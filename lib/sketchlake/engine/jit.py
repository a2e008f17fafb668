"""Holds back the JVM's optimising compiler while Spark only moves bytes for Python.

Such a job has no hot loop in the JVM, yet the compiler would take a sixth of two cores from its tasks.
"""

from contextlib import suppress
from importlib import resources
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkContext

_is_held_back = False


def hold_back() -> None:
    global _is_held_back
    with resources.as_file(resources.files(__package__) / "jit.json") as directives:
        _is_held_back = _command("compilerDirectivesAdd", f'"{directives}"')


def release() -> None:
    global _is_held_back
    if _is_held_back:
        _is_held_back = not _command("compilerDirectivesRemove")


def _command(name: str, *words: str) -> bool:
    """What `jcmd` would do. Only HotSpot has it."""
    gateway: Any = SparkContext._gateway
    java = gateway.jvm.java

    def array(kind: Any, items: Any) -> Any:
        made = gateway.new_array(kind, len(items))
        for place, item in enumerate(items):
            made[place] = item
        return made

    arguments = array(java.lang.Object, [array(java.lang.String, words)] if words else [])
    signature = array(java.lang.String, ["[Ljava.lang.String;"] if words else [])
    with suppress(Py4JError):
        commands = gateway.jvm.javax.management.ObjectName("com.sun.management:type=DiagnosticCommand")
        # Through the interface, because the server's own class is closed to Py4J.
        methods = java.lang.Class.forName("javax.management.MBeanServer").getDeclaredMethods()
        invoke = next(method for method in methods if method.getName() == "invoke")
        server = java.lang.management.ManagementFactory.getPlatformMBeanServer()
        answer = invoke.invoke(server, array(java.lang.Object, [commands, name, arguments, signature]))
        return not answer or "added" in answer
    return False
