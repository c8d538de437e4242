from peoplecli.inspection.advice import variance_note as variance_note
from peoplecli.inspection.advice import weight_note as weight_note
