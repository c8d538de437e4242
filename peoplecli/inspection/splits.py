from peoplecli.inspection.advice import folds_notes as folds_notes
from peoplecli.inspection.advice import series_note as series_note
from peoplecli.inspection.advice import split_notes as split_notes
