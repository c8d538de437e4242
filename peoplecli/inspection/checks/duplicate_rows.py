from peoplecli.inspection.duplicates import distinct_rows as distinct_rows
