"""Where every feature and loop stands, whether it needs a person, and what may be done. Views only draw this."""
