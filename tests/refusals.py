"""Runs the command that a message offers, as a user who pastes it would."""

import re
import shlex


def follow_advice(project, message):
    *arguments, option, config = shlex.split(re.findall(r"\(sketchlake (.+?)\)[.,]", message)[-1])
    assert [option, config] == ["-c", str(project.config)]
    return project(*arguments)
