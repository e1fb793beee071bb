"""The store on Azure Table Storage."""
