"""From records to pages: a comparison of any runs, and the papers' tables, figures and claims."""
