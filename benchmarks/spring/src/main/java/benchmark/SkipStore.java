package benchmark;

import javax.sql.DataSource;

import org.springframework.batch.core.listener.SkipListener;
import org.springframework.batch.infrastructure.item.file.FlatFileParseException;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionTemplate;

/** Keeps each skipped record and its error, as batchadmin does. */
class SkipStore implements SkipListener<Customer, Customer> {

    private final JdbcTemplate jdbc;
    private final TransactionTemplate ownTransaction;

    SkipStore(DataSource database, PlatformTransactionManager transactions) {
        jdbc = new JdbcTemplate(database);
        // The listener is called in the failed write's transaction, where PostgreSQL takes no more statements.
        ownTransaction = new TransactionTemplate(transactions);
        ownTransaction.setPropagationBehavior(TransactionDefinition.PROPAGATION_REQUIRES_NEW);
    }

    @Override
    public void onSkipInRead(Throwable error) {
        store(null, ((FlatFileParseException) error).getInput(), error);
    }

    @Override
    public void onSkipInWrite(Customer customer, Throwable error) {
        store(customer.id(), customer.toLine(), error);
    }

    private void store(Long id, String line, Throwable error) {
        String message = NestedExceptionUtils.getMostSpecificCause(error).getMessage();
        ownTransaction.executeWithoutResult(
                status -> jdbc.update("INSERT INTO skipped_customer VALUES (?, ?, ?)", id, line, message));
    }
}
