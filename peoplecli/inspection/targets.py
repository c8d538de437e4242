from peoplecli.inspection.advice import absence_notes as absence_notes
from peoplecli.inspection.advice import class_notes as class_notes
from peoplecli.inspection.advice import loss_notes as loss_notes
