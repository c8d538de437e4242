"""Writes that either finish or leave the destination as it was.

`check` decides how a path is written, `replace` writes it so, and `staging` holds finished files
back until their caller has accepted them.
"""

from peoplecli.files.check import check_destination as check_destination
from peoplecli.files.replace import files_placed as files_placed
from peoplecli.files.replace import partial_path as partial_path
from peoplecli.files.replace import replacing as replacing
from peoplecli.files.replace import standard_output as standard_output
from peoplecli.files.replace import write_bytes as write_bytes
